import asyncio

from prompt_toolkit.application import create_app_session
from prompt_toolkit.input import create_pipe_input
from prompt_toolkit.output import DummyOutput

from callboard.hosts.cli.keyboard import Keyboard


async def test_a_line_that_is_entered_as_its_read_is_cancelled_goes_to_the_next_read():
    with create_pipe_input() as keys, create_app_session(keys, DummyOutput()) as session:
        keyboard = Keyboard([], str)
        reading = asyncio.create_task(keyboard.read("> "))
        keys.send_text("first\r")
        while not (session.app and session.app.is_done):
            await asyncio.sleep(0)
        reading.cancel()
        await asyncio.wait([reading])
        assert reading.cancelled()
        keys.send_text("second\r")
        assert [await keyboard.read("> "), await asyncio.wait_for(keyboard.read("> "), 10)] == ["first", "second"]
