"""Who gets a piece of mail."""

from callboard.core.board.state import ENDED, GOAL, Board, Deciding, Events, TaskState
from callboard.errors import Refusal, RunConflict
from callboard.messages import events as ev
from callboard.messages.results import Receipt
from callboard.text import nearest

HOST = "user"
"""The sender of mail from the host program."""
EVERYONE = ("run", "pool")
MOST_UNREAD = 256
LONGEST = 64 * 1024


def send(
    board: Board,
    to: str,
    text: str,
    key: str | None = None,
    origin: TaskState | None = None,
    sender: str = HOST,
    screened_by: tuple[str, ...] = (),
    untrusted: tuple[str, ...] = (),
) -> Deciding[str]:
    """Mail to an agent, a task, a `#topic` or everyone. It reaches all of them or none. Returns its id."""
    if origin and origin.agent:
        # An agent that has the host's name must not pass for the person.
        sender = f"the agent {HOST}" if origin.agent == HOST else origin.agent
    if key is not None and (sender, key) in board.mail_keys:
        return board.mail_keys[sender, key]
    if board.ended and not (board.stop and board.stop.error and board.unfinished):
        raise RunConflict(f"Run '{board.run_id}' has ended. Send it a follow-up instead of mail.")
    if not text.strip() or len(text) > LONGEST:
        raise Refusal(f"Mail holds 1 to {LONGEST:,} characters. Put a long text in a file and send its path.")
    readers, held_for = _recipients(board, to, origin)
    unread = [(task.label, task.inbox) for task in readers] + [(agent, board.held[agent]) for agent in held_for]
    for name, inbox in unread:
        if len(inbox) >= MOST_UNREAD:
            raise Refusal(f"{name} has {MOST_UNREAD} unread messages, which is the limit. Nothing was sent.")
    yield ev.MailSent(
        task_id=origin.id if origin else "",
        id=f"m{len(board.mail) + 1}",
        sender=sender,
        to=to,
        text=text,
        key=key,
        tasks=tuple(task.id for task in readers),
        held_for=tuple(held_for),
        screened_by=screened_by,
        untrusted=untrusted,
    )
    return f"m{len(board.mail)}"


def deliver(task: TaskState) -> Events:
    """Put a task's unread mail into its conversation."""
    inbox = task.inbox
    yield ev.MailDelivered(task_id=task.id, ids=tuple(mail.id for mail in inbox))
    for mail in inbox:
        shared = f" to {mail.to}" if mail.to in EVERYONE or mail.to.startswith("#") else ""
        heading = "" if mail.sender == HOST else f"Mail from {mail.sender}{shared}:\n"
        yield ev.MessageAdded(
            task_id=task.id, source="mail", sender=mail.sender, text=heading + mail.text, attachments=mail.attachments
        )


def unscreened(task: TaskState, hooks: tuple[str, ...]) -> list[ev.MailSent]:
    """The task's mail from the host program that one of these gating hooks has not seen."""
    return [mail for mail in task.inbox if mail.sender == HOST and not set(hooks) <= set(mail.screened_by)]


def subscribe(board: Board, member: str, topic: str, joined: bool) -> Events:
    topic = (topic or "").removeprefix("#")
    if member not in board.members:
        raise Refusal(f"'{member}' is not in this team. Its members: {', '.join(board.members)}.")
    if not 0 < len(topic) <= 100:
        raise Refusal("A topic's name has 1 to 100 characters.")
    if (member in board.topics[topic]) != joined:
        yield ev.TopicChanged(type="topic_joined" if joined else "topic_left", topic=topic, member=member)


def receipt(board: Board, mail_id: str) -> Receipt:
    if (state := board.mail.get(mail_id)) is None:
        raise Refusal(f"Run '{board.run_id}' has no mail '{mail_id}'.")
    return Receipt(id=mail_id, recipients=state.recipients, read_by=state.read_by)


def _recipients(board: Board, to: str, origin: TaskState | None) -> tuple[list[TaskState], list[str]]:
    if to in EVERYONE:
        agents = board.members
    elif to.startswith("#"):
        if not (agents := list(board.topics[to[1:]])):
            known = nearest(to, (f"#{topic}" for topic, members in board.topics.items() if members))
            raise Refusal(f"No one has joined {to}. Topics with members: {known}.")
    elif to in board.members and not (to == GOAL and GOAL in board.tasks):
        agents = [to]
    elif task := board.tasks.get(to):
        if task.status in ENDED:
            raise Refusal(f"Task '{to}' has ended and reads no more mail.")
        if task.is_workflow:
            raise Refusal(f"Task '{to}' is a workflow, which reads no mail. Send it a signal.")
        return [task], []
    else:
        raise Refusal(f"No one is called '{to}'. Write to {', '.join(board.members)}, a #topic or 'run'.")
    readers = [task for agent in agents for task in board.conversations[agent].values() if task is not origin]
    return readers, [agent for agent in agents if not board.conversations[agent]]
