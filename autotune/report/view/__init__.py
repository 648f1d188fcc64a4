"""The view model that reports and the terminal draw from."""
