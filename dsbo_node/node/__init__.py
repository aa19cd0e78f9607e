"""The node process: joins the engine to the network."""
