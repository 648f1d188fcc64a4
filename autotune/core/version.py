"""The release, apart from the package's root so that every layer may import it."""

VERSION = "0.1.0"
