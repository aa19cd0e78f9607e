"""This package is a node's process, which joins the engine to the network.

It has two threads. The event loop owns every socket and never computes, so links stay alive through
a slow step. The engine's thread computes and never touches a socket. Start at `main.py`.
A hub has no engine, and starts at `hub.py`.
"""
