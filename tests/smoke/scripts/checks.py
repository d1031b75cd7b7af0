"""Runs many checks in one rehearsal, as each rehearsal costs seconds."""

import traceback


def run_all(namespace):
    for name, check in list(namespace.items()):
        if name.startswith("check_"):
            try:
                check()
            except Exception:
                traceback.print_exc()
            else:
                print("passed", name)


def raises(kind, words, action):
    try:
        action()
    except kind as error:
        return words in str(error)
    return False
