"""Chakra execution traces (`.et`), the input of simulators such as ASTRA-sim."""
