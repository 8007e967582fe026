"""What the demo shows. Each command that it prints is run as printed, and the demo fails if one does."""

import re
import shutil

from gitbus_registry import runtimes

from .stage import Shell, Stage

_ID = r"\b[0-9a-f]{12}\b"
_TIMEOUT = "--timeout 60"
_PLAN = """\
- {name: fix, to: login, body: Keep the old token on retry}
- {name: ship, to: bob, body: Deploy the token fix, after: fix}"""


def play(stage: Stage) -> None:
    laptop, mini = stage.machine("laptop"), stage.machine("mini")
    stage.say(f"# Two machines, laptop and mini, are played by folders in {stage.root}.")

    stage.say("\n# 1. Make a bus, and set a project up on it. Machines sync through the hub, a git repository.")
    _set_up(laptop)

    stage.say("\n# 2. Each worktree gets a name and its own mail. Agent CLIs join by themselves; we type for them.")
    login, review = laptop.cd("login"), laptop.cd("review")
    _mail_between_worktrees(login, review)

    stage.say("\n# 3. A second machine joins. Mail wakes its agent, bob, who answers.")
    question, answer = _mail_between_machines(login, mini)

    stage.say("\n# 4. A plan of two tasks. Bob's waits until login's is done, and then he gets it with that result.")
    _carry_out_a_plan(review, login, mini)

    stage.say("\n# 5. All that mail spoke of a token. The hub holds only ciphertext: no object there has the word.")
    _look_in_the_hub(laptop)

    stage.say("\n# 6. Each message is a signed commit, so stock git shows who wrote the question and the answer.")
    if shutil.which("ssh-keygen"):
        mini.show(f'git --git-dir "$(gitbus path)" verify-commit {question} {answer}')
    else:
        stage.say("# Not shown: git needs ssh-keygen for that, and it is not on PATH. gitbus checks without it.")
    mini.show("gitbus audit")


def _set_up(laptop: Shell) -> None:
    author = "-c user.name=owner -c user.email=owner@laptop"
    laptop.run(f"git init shop && git -C shop {author} commit --allow-empty -m Start")
    laptop.show("gitbus hub create ../hub.git")
    laptop.show("gitbus init --machine laptop --remote ../hub.git --encrypt")
    shop = laptop.cd("shop")
    shop.show(f"gitbus setup --runtime {runtimes.names()[0]} --yes")  # any will do, since none is started
    shop.show("git worktree add -q ../login && git worktree add -q ../review")


def _mail_between_worktrees(login: Shell, review: Shell) -> None:
    login.show("gitbus join")
    review.show("gitbus join")
    login.show("gitbus send review 'Please check my token refresh'")
    review.show("gitbus inbox")


def _mail_between_machines(login: Shell, mini: Shell) -> tuple[str, str]:
    """Return the ids of the question and the answer."""
    login.show("gitbus invite >../../invite")
    mini.show("gitbus connect - --machine mini <../invite")
    mini.show("gitbus join bob --dir . --notify-command 'touch woken'")
    sent = login.show(f"gitbus send bob 'Does a retry keep the token?' --act query --wait notified {_TIMEOUT}")
    question = re.findall(_ID, sent)[0]
    mini.show("ls woken && gitbus inbox")
    replied = mini.show(f"gitbus reply {question} 'No, it drops the old token'")
    login.show(f"gitbus wait {_TIMEOUT}")
    return question, re.findall(_ID, replied)[0]


def _carry_out_a_plan(review: Shell, login: Shell, mini: Shell) -> None:
    review.run(f"echo '{_PLAN}' >plan.yaml")
    review.show("cat plan.yaml")
    fix, ship = re.findall(_ID, review.show("gitbus task plan plan.yaml"))[:2]
    login.show("gitbus task claim")
    login.show(f"gitbus task done {fix} 'The token is kept now'")
    mini.run(f"gitbus wait {_TIMEOUT}")  # until bob's machine has heard that his task is ready
    mini.show("gitbus task claim")
    mini.show(f"gitbus task done {ship} 'The token fix is live'")
    review.show(f"gitbus task wait {ship} {_TIMEOUT}")


def _look_in_the_hub(laptop: Shell) -> None:
    laptop.show("git --git-dir ../hub.git show inbox/bob:message.age | grep -am1 age-encryption")
    laptop.show("git --git-dir ../hub.git cat-file --batch-all-objects --batch >objects")
    laptop.show("grep -ac 'Sealed message' objects")
    laptop.show("grep -ac token objects", exit=1)  # grep exits with 1 only if it finds none
