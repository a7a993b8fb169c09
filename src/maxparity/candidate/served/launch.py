"""The `max` program, with what every runner changes in MAX. Its workers import this module too."""

from maxparity.candidate.max_pipeline import local_files  # noqa: F401
from maxparity.candidate.max_pipeline.internals import main

if __name__ == "__main__":
    main()
