"""The statistics that decide what ships."""
