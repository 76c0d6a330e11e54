"""Checks of the running agent."""

from .facts import AgentReply, Facts
from .finding import Finding, State


def readiness(facts: Facts) -> list[Finding]:
    check, agent = "agent", facts.agent
    if agent is None:
        return []
    if agent.reply is AgentReply.ABSENT:
        return [Finding(check, State.WARNING, f"none answers in {agent.run_dir}", "start it, or give its --run-dir")]
    if agent.reply is AgentReply.SILENT:
        return [Finding(check, State.FAULT, "it runs, but does not answer", "see its log")]
    if agent.problems:
        return [Finding(check, State.FAULT, "; ".join(agent.problems), "see its log")]
    return [Finding(check, State.OK, "ready")]


def variables(facts: Facts) -> list[Finding]:
    return [Finding("variables", State.WARNING, sentence) for sentence in facts.unknown_variables]
