"""What is stored or passed between the layers: specs, records, locations, names and units."""
