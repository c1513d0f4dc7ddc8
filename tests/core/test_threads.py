import asyncio
import threading

from callboard import threads


async def test_what_a_quick_function_sent_to_the_loop_arrives_before_its_result(monkeypatch):
    loop, heard = asyncio.get_running_loop(), []
    start, wrap_future = threading.Thread.start, asyncio.wrap_future

    def start_and_finish(thread):
        start(thread)
        thread.join()

    def wrap_eagerly(future):
        """As newer Pythons do. On 3.11 a finished future still goes through the loop, which hides the race."""
        if not future.done():
            return wrap_future(future)
        wrapped = loop.create_future()
        wrapped.set_result(future.result())
        return wrapped

    def quick():
        loop.call_soon_threadsafe(heard.append, "event")
        return "result"

    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", start_and_finish)
        patch.setattr(asyncio, "wrap_future", wrap_eagerly)
        heard.append(await threads.call(quick))
    assert heard == ["event", "result"]
