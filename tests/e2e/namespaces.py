"""Runs a target as a container would."""

import pytest

from harness import IS_ROOT, build


def unshare(lab, *flags, user=False):
    """The start of a command that runs in new namespaces, as root there."""
    command = ["unshare", *([] if IS_ROOT and not user else ["--map-root-user"]), *flags]
    if lab.run(*command, "true", status=None, user=user).status != 0:
        pytest.skip("this machine does not let us make namespaces")
    return command


def forbid(*rules):
    """The words that run a command under a seccomp filter. See forbid.c for the rules."""
    return build("forbid.c", flags="-lseccomp"), *rules, "--"
