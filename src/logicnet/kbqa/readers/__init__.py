"""Knowledge graphs and questions in files."""
