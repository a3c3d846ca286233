"""File access for the readers: listing, archives, downloads, the cache and tables."""
