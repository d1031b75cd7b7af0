"""Finding, decoding, parsing and writing a user's files; configuration; suppression."""

from ddpfix.project.config import Config
from ddpfix.project.errors import InputError, Refused
from ddpfix.project.project import Project
from ddpfix.project.source import Place, Source

__all__ = ["Config", "InputError", "Place", "Project", "Refused", "Source"]
