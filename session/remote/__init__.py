"""Remote workers. Ray gives the processes, the transport and the news of a death."""
