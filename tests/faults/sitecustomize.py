"""Makes a stage fail at a chosen moment. Python loads this from PYTHONPATH at start-up.

TGO_FAULT is `KIND EVENT PATTERN`: at the first audit event of that name whose arguments match the
pattern, the process sends the signal KIND to its whole job, or raises the OS error KIND.
"""

import errno
import os
import re
import signal
import sys

KIND, EVENT, PATTERN = os.environ["TGO_FAULT"].split()
fired = []


def strike(event, arguments):
    if event == EVENT and not fired and re.search(PATTERN, str(arguments)):
        fired.append(True)
        if not KIND.startswith("SIG"):
            raise OSError(getattr(errno, KIND), os.strerror(getattr(errno, KIND)))
        if KIND == "SIGUSR1":  # a scheduler warns the job's steps, and not what started them
            os.kill(os.getpid(), signal.SIGUSR1)
        else:
            os.killpg(0, getattr(signal, KIND))


if "run.py" in " ".join(sys.orig_argv):
    sys.addaudithook(strike)
