"""Questions of one to five hops about a chart, for measuring a language model and for teaching one."""
