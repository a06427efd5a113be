"""Wire formats, one file per vendor: parsing only, with no I/O. Transcribers are in `sources.vendors`."""
