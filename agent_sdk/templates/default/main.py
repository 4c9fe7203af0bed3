from agent_sdk import Agent, AgentContext


def run(agent: AgentContext) -> None:
    last = agent.memory.get("runs")
    runs = int(last.data.value) + 1 if last.data else 1
    agent.memory.set("runs", str(runs)).unwrap()
    agent.log(f"{agent.settings['greeting']}! This is run {runs} of session {agent.sessionId}.")


def stop(agent: AgentContext) -> None:
    agent.log("Stopped.")


agent = Agent(run=run, stop=stop)
handler = agent.get_handler()

if __name__ == "__main__":
    agent.run()
