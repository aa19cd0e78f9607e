"""The Mixing service: links, frames and epochs."""
