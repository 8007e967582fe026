"""`gitbus setup` and its `--undo`. It ties a project to a bus, installs for its runtimes and joins its user.

The changes are worked out first, so that they can be shown, and so that a bad file stops the command before anything is
written. They are worked out again under the lock, since files may change while the user reads. The list of projects is
written last: until then the project is as it was, and repeating the command finishes the rest.
"""
