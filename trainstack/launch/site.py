"""Where other Pulumi programs import `find_site` from."""

from ..runs.site import Site, find_site

__all__ = ["Site", "find_site"]
