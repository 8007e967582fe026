"""The table of operations, and the checks that are derived from it."""

import json

import pytest

from gitbus.api import mail, protocol, roster, validation
from gitbus.api.errors import UsageError
from gitbus.api.operation import INPUT_FILE, OUTPUT_DIRECTORY
from gitbus.api.table import OPERATIONS, by_name
from gitbus_registry import policy


def test_what_a_confined_caller_may_do_is_exactly_this():
    """A new entry must take no path that is not marked as one, and run no command."""
    assert {name for name, kind in OPERATIONS.items() if kind.operation.confined} == {
        *("send", "inbox", "ack", "progress", "answer", "redact"),
        *("show", "save_attachments", "log", "thread", "search", "watch"),
        *("whoami", "agents", "machines", "channel_list", "policy_show", "bind"),
        *("task_submit", "task_list", "task_show", "task_wait", "task_watch", "task_claim", "task_renew"),
        *("task_progress", "task_done", "task_fail", "task_cancel"),
        *("task_plan", "task_graph", "task_outcome", "task_retry", "usage"),
        *("pin_add", "pin_remove", "pin_list", "skill_share", "skill_list", "skill_show"),
        *("lease_take", "lease_release", "lease_list"),
    }


def test_only_what_would_happen_twice_is_never_repeated():
    once = {name for name, kind in OPERATIONS.items() if not kind.operation.repeatable}
    assert once == {"invite", "key_rotate", "renotify", "task_retry", "token_revoke", "volume_roll", "withdraw"}
    assert not by_name("of_a_later_version", {}).operation.repeatable


def test_a_request_crosses_the_socket_with_only_the_fields_that_it_was_given():
    sent = mail.Send(messages=[mail.Draft(to=["bob"], body="hi", key="k", subject=None, attach=["/a", "/b"])])
    document = json.loads(protocol.to_line({"args": sent}))["args"]
    assert document == {"messages": [{"to": ["bob"], "body": "hi", "key": "k", "attach": ["/a", "/b"]}]}
    [draft] = validation.parse(mail.Send, document).messages
    assert (draft.to, draft.subject, draft.urgent) == (["bob"], None, False)


def test_path_fields_are_found_at_any_depth():
    draft = mail.Draft(to=["bob"], body="hi", key="k", attach=["/a"])
    assert list(validation.paths_in(mail.Send(messages=[draft]))) == [(draft, "attach", INPUT_FILE)]
    save = mail.SaveAttachments(id="1", directory="/d")
    assert list(validation.paths_in(save)) == [(save, "directory", OUTPUT_DIRECTORY)]


@pytest.mark.parametrize(
    ("kind", "arguments", "cause"),
    [
        (mail.Show, {}, "Missing: id."),
        (mail.Show, {"id": "1", "ID": "1"}, "Unknown argument 'ID'. Known: id, original."),
        (mail.Ack, {"ids": "abc"}, "'ids'"),
        (mail.Inbox, {"limit": 1.5}, "'limit'"),
        (mail.Inbox, {"timeout": float("nan")}, "'timeout'"),
        (mail.Send, {"messages": [{"body": "x", "key": "k", "urgent": 1}]}, "'urgent'"),
        (roster.Join, {"name": "a", "tmux": {"pane": 1}}, "'tmux'"),
    ],
)
def test_a_bad_argument_is_named(kind, arguments, cause):
    with pytest.raises(UsageError) as refusal:
        validation.parse(kind, arguments)
    assert cause in refusal.value.message


def test_the_policys_view_has_every_setting():
    assert roster.PolicyView.__annotations__.keys() == {*policy.LIMITS, policy.RING, policy.ENCRYPTION}
