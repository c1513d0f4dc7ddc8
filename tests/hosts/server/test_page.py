import re
import sqlite3
from contextlib import asynccontextmanager, closing
from pathlib import Path

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from callboard import Agent, AgentTeam, Policy, tool
from tests.hosts.server import refund_desk, shop
from tests.hosts.server.browser import launch
from tests.hosts.server.servers import TOKEN, decide, run, served, serving, stopped
from tests.scripts import call, echo_results, steps

PRECEDING = 2
pytestmark = pytest.mark.asyncio(loop_scope="module")
expect.set_options(timeout=20_000)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with async_playwright() as playwright:
        yield await launch(playwright)


@asynccontextmanager
async def opened(browser, url, token=TOKEN, **options):
    """It fails if a script raises, or if the page asks another host for anything."""
    async with await browser.new_context(**options) as context:
        page, errors, asked = await context.new_page(), [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: asked.append(request.url))
        await page.goto(f"{url}#token={token}" if token else str(url))
        yield page
    assert errors == [] and {each.split("/")[2] for each in asked} == {str(url).split("/")[2]}


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


async def tab_to(page, target):
    await expect(target).to_be_visible()
    for _ in range(40):
        if not (place := await target.evaluate("element => document.activeElement.compareDocumentPosition(element)")):
            return
        await page.keyboard.press("Shift+Tab" if place & PRECEDING else "Tab")
    raise AssertionError(f"The Tab key does not reach {target}.")


async def test_the_refund_desk_is_worked_from_the_page_by_keyboard_alone(browser):
    async def press(target, typed=""):
        await tab_to(page, target)
        if typed:
            await page.keyboard.press("Control+a")
            await page.keyboard.type(typed)
        await page.keyboard.press("Enter")

    async with serving(refund_desk.team()) as client, opened(browser, client.base_url, token=None) as page:
        await press(page.get_by_label("Token"), "wrong")
        await expect(page.locator("#sign-in")).to_contain_text("does not accept")
        await press(page.get_by_label("Token"), TOKEN)
        await press(button(page, "New run"))
        await press(page.get_by_label("Goal or first message"), "My lamp broke. Card 4111 1111 1111 1111")
        await press(page.get_by_label("Answer", exact=True), "A-1")
        await press(button(page, "Edit"))
        await press(page.get_by_label("amount"), "lots")
        await expect(page.locator("#requests")).to_contain_text("does not fit at amount")
        await press(page.get_by_label("amount"), "25")
        talk = page.get_by_label("Conversation")
        await expect(talk).to_contain_text(re.compile(r"Sorry about that.*Refunded 25\.00", re.S))
        await press(page.get_by_label("Message", exact=True), "Thanks")
        await expect(talk).to_contain_text(
            re.compile(r"\[card number].*billing.*Approved by operator.*Thanks.*welcome", re.S)
        )
        await expect(page.locator("#run-list")).to_contain_text("completed$0.0270")
        await expect(page.get_by_label("Timeline")).to_contain_text("refund")
        await expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    with closing(sqlite3.connect("payments.db")) as db:
        assert db.execute("SELECT order_id, amount FROM refunds").fetchall() == [("A-1", 25)]


async def test_text_stays_text_and_an_edit_changes_only_what_was_edited(browser):
    markup, got = "<img src=x onerror=\"document.title='ran'\"><b id=bold>hi</b>", []
    given = {"text": f"{markup}\r\nrm \u202etxt{'.' * 5000}end", "account": 2**63 + 1, "note": "old"}

    @tool(effects="external")
    def post(text: str, account: int, note: str = "") -> str:
        got.append({"text": text, "account": account, "note": note})
        return markup

    agent = Agent("poster", steps(call("post", **given), echo_results), tools=[post])
    team = AgentTeam([agent], policy=Policy(mode="ask"))
    async with serving(team) as client:
        await run(client, markup)
        async with opened(browser, client.base_url) as page:
            await expect(page.locator("#requests")).to_contain_text(f"{markup}U+000D\nrm U+202Etxt{'.' * 5000}end")
            await expect(page.locator("#requests")).to_contain_text(str(2**63 + 1))
            await button(page, "Edit").click()
            await page.get_by_label("note").fill("new")
            await button(page, "Approve with these").click()
            await expect(page.locator(".said.agent")).to_contain_text(markup)
            assert await page.locator("main img, #bold").count() == 0 and "token" not in page.url
    assert got == [given | {"note": "new"}]


async def test_on_a_phone_it_says_who_decided_first_and_takes_each_kind_of_decision(browser):
    async with serving() as client, opened(browser, client.base_url, viewport={"width": 360, "height": 700}) as page:
        await run(client, "refund", caller="north")
        await button(page, "Edit").click()
        await decide(client, "deny", caller="north")
        await expect(page.locator("#requests")).to_contain_text("Someone else decided first: north denied it.")
        await expect(button(page, "Approve with these")).to_have_count(0)
        await button(page, "Dismiss").click()

        await run(client, "refund", id="t2")
        await button(page, "Deny").click()
        await page.get_by_label("Reason").fill("too late")
        await button(page, "Deny").click()
        await run(client, "wire", id="t3")
        await button(page, "It happened").click()
        await button(page, "Settle").click()

        await button(page, "Runs").click()
        await button(page, "New run").click()
        await page.get_by_role("combobox").select_option("payout")
        await page.get_by_label("Arguments").fill('{"amount": 7}')
        await button(page, "Start").click()
        await expect(page.get_by_label("Timeline")).to_contain_text("question")
        assert await page.evaluate("document.documentElement.scrollWidth") == 360
        await page.get_by_role("button", name="Inbox").click()
        await button(page, "Yes").click()
        await page.get_by_label("Answer", exact=True).fill("A-17")
        await button(page, "Answer").click()
        await button(page, "This run").click()
        await expect(page.get_by_label("Conversation")).to_contain_text("paid, A-17")
        assert "too late" in (await stopped(client, "t2"))["output"]
        assert "It was done." in (await stopped(client, "t3"))["output"]
    assert shop.effects() == ["wire"]


async def test_a_decision_that_comes_second_is_told_so_although_the_page_has_not_heard(browser):
    async def after_ana(route):
        await decide(client, "deny", caller="north")
        await route.continue_()

    async with serving() as client, opened(browser, client.base_url) as page:
        await run(client, "refund", caller="north")
        await page.route("**/requests/r1", after_ana)
        await button(page, "Approve").click()
        await expect(page.locator(".news")).to_contain_text("already decided by north")
    assert shop.effects() == []


async def test_it_says_when_the_connection_drops_and_goes_on_when_it_is_back(browser):
    async with serving() as client:
        await run(client, "slow refund")
        await run(client, "refund", id="t2")
        async with opened(browser, client.base_url) as page:
            await page.locator("#run-list").get_by_text("slow refund").click()
            await decide(client, "approve")
            await expect(page.locator(".draft p")).to_have_text("Resul")
            await page.context.set_offline(True)
            await expect(page.get_by_text("connection to the server is lost")).to_be_visible()
            await button(page, "Approve").click()
            await expect(page.locator("#requests")).to_contain_text("cannot be reached")
            Path("go").touch()
            await decide(client, "deny", "t2")
            await stopped(client, "t1")
            await page.context.set_offline(False)
            await expect(page.get_by_text("connection to the server is lost")).to_be_hidden()
            await expect(page.locator(".said p")).to_have_text(["slow refund", "Result: refunded 40"])
            await expect(page.locator("#requests")).to_contain_text("no longer waits")


async def test_the_demo_shows_its_report_as_a_diff_and_writes_it_once_approved(browser):
    with served("demo", "--web", "--dir", "demo", spec=None, env={"CALLBOARD_TOKEN": ""}) as demo:
        async with opened(browser, demo.url, token=None) as page:
            await expect(page.locator(".preview")).to_contain_text("+# Invoice check")
            assert not Path("demo/report.md").exists()
            await button(page, "Approve").click()
            await expect(page.locator("#run-list")).to_contain_text("completed")
            await page.get_by_label("Timeline").get_by_text("bookkeeper").click()
            await expect(page.get_by_label("Conversation")).to_contain_text("ledger.xlsx")
    assert "Mismatches" in Path("demo/report.md").read_text()
