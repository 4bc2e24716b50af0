"""The files of a run directory that every host reads: layout, blobs, holder and ticket."""
