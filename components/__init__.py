"""The Pulumi components, and the program that composes them. In a wheel: `trainstack.components`."""
