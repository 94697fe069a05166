"""Infrastructure common to all studies: configuration, scene selection, job execution and the run directory."""
