"""Projects that a released version ran, kept with their runs, which every later version resumes."""
