"""Takes docs/server.png: the refund desk on the server's page, with rules in the place of its model.

usage: python -m docs.server_screenshot        (it needs Chromium)
"""

import asyncio
import contextlib
import io
import tempfile
from pathlib import Path

from PIL import Image, ImageOps
from playwright.async_api import async_playwright

from tests.hosts.server import refund_desk
from tests.hosts.server.browser import launch
from tests.hosts.server.servers import decide, run, serving, stopped

PICTURE = Path(__file__).with_name("server.png").resolve()


async def main():
    async with serving(refund_desk.team()) as client, async_playwright() as playwright:
        await run(client, "How soon do you ship?", id="ticket-101", caller="north")
        await run(client, "The mug has a crack in it", id="ticket-102", caller="north")
        await decide(client, "answer", "ticket-102", caller="north", value="A-2")
        await stopped(client, "ticket-102")
        await decide(client, "approve", "ticket-102", "r2", caller="north")
        await run(client, "My lamp arrived broken", id="ticket-103", caller="north")
        await decide(client, "answer", "ticket-103", caller="customer", value="A-1")
        await stopped(client, "ticket-103")
        await run(client, "The chair is missing a leg", id="ticket-104", caller="north")
        browser, shots = await launch(playwright), []
        for width, scheme in ((1240, "light"), (360, "dark")):
            size = {"width": width, "height": 740}
            page = await browser.new_page(viewport=size, device_scale_factor=1.5, color_scheme=scheme)
            await page.goto(f"{client.base_url}#token=north")
            await page.get_by_role("button", name="Approve").wait_for()
            if width > 1000:
                await page.locator("#run-list").get_by_text("My lamp").click()
                await page.get_by_label("Timeline").get_by_text("refund").wait_for()
            shots.append(ImageOps.expand(Image.open(io.BytesIO(await page.screenshot())), 2, "#c9cdd6"))
        await browser.close()
    both = Image.new("RGB", (shots[0].width + 36 + shots[1].width, shots[0].height), "white")
    both.paste(shots[0])
    both.paste(shots[1], (shots[0].width + 36, 0))
    both.save(PICTURE, optimize=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        asyncio.run(main())
