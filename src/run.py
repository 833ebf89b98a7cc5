"""Runs one pipeline stage: `python src/run.py STAGE`.

Python puts a script's folder first on its path, so a queued experiment imports its own copy of
`tgo`. The `tgo` command would import the installed one, which is the workspace's.
"""

import sys

if __name__ == "__main__":
    try:
        from tgo.launch.stage import main
    except ModuleNotFoundError as error:
        sys.exit(f"Error: {sys.executable} lacks {error.name}. Activate tgo's environment first.")
    main(sys.argv[1:])
