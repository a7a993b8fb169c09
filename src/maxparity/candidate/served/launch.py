"""The `max` program, with what every runner changes in MAX. Its workers import this module too."""

from max._entrypoints.pipelines import main  # the program itself, which needs no script on PATH

from maxparity.candidate.max_pipeline import (
    local_files,  # noqa: F401
)

if __name__ == "__main__":
    main()
