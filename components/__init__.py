"""The Pulumi components, and the program that composes them. A wheel ships them as `trainstack.components`."""
