"""Knowledge graphs, questions and templates in files."""
