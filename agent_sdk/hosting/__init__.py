"""Publishing and scheduling agents, and running each job in a process of its own."""
