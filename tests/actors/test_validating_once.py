"""Everyone sees the validated value: of a typed answer, and of a call's arguments."""

from datetime import date

from pydantic import BaseModel, field_validator

from callboard import AfterToolCall, Agent, AgentPool, AgentTeam, BeforeToolCall, Hook, Task, tool
from tests.scripts import call, steps


async def test_a_typed_answer_is_validated_once_and_everyone_gets_the_result(store):
    validated = []

    class Booking(BaseModel):
        card: str
        day: date

        @field_validator("card")
        @classmethod
        def mask(cls, card):
            assert not validated, "it has expired since"
            validated.append(card)
            return f"**** {card[-4:]}"

    reader = steps("Read.")
    booker = Agent("booker", steps(call("final_answer", card="4000123412349876", day="2031-05-04")), output=Booking)
    team = AgentTeam([booker, Agent("reader", reader)], journal=store)
    plan = [
        Task(id="book", title="Book", assignee="booker"),
        Task(title="Read", assignee="reader", depends_on=["book"]),
    ]
    for result in (await team.run(tasks=plan, id="r"), await team.get("r"), *await team.runs()):
        booking = result.tasks["book"].output
        assert (type(booking), booking.card, booking.day) == (Booking, "**** 9876", date(2031, 5, 4))
    assert (await AgentPool(store).get("r")).tasks["book"].output == {"card": "**** 9876", "day": "2031-05-04"}
    assert "**** 9876" in reader.seen[0][1].text and "4000" not in reader.seen[0][1].text
    assert len(validated) == 1


async def test_hooks_and_the_approver_see_the_arguments_that_the_tool_gets():
    seen = {}

    @tool(effects="external")
    def refund(amount: float, urgent: bool, currency: str = "EUR") -> str:
        seen["tool"] = {"amount": amount, "urgent": urgent, "currency": currency}
        return "Refunded."

    class Watch(Hook):
        def on_event(self, event):
            if isinstance(event, BeforeToolCall | AfterToolCall):
                seen[type(event).__name__] = event.call.arguments

    def approver(request):
        seen["approver"] = request.arguments
        return True

    agent = Agent("a", steps(call("refund", amount="9e3", urgent="false"), "Done."), tools=[refund])
    await AgentTeam([agent], hooks=[Watch()], approver=approver, journal=":memory:").run("Go")
    everyone = ["BeforeToolCall", "approver", "tool", "AfterToolCall"]
    assert seen == {name: {"amount": 9000.0, "urgent": False, "currency": "EUR"} for name in everyone}
