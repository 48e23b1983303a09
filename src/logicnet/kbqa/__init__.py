"""Multi-hop question answering over a knowledge graph, by a neural state machine with a two-way teacher."""

from logicnet.kbqa.answer import Answer
from logicnet.kbqa.graph import KnowledgeGraph
from logicnet.kbqa.model import QuestionAnswerer
from logicnet.kbqa.names import UnknownEntity
from logicnet.kbqa.readers.questions import Question, read_questions
from logicnet.kbqa.settings import AnswererOptions
from logicnet.kbqa.toy_data import write_example

__all__ = [
    "Answer",
    "AnswererOptions",
    "KnowledgeGraph",
    "Question",
    "QuestionAnswerer",
    "UnknownEntity",
    "read_questions",
    "write_example",
]
