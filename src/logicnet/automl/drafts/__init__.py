"""From rules as a user first writes them to rules that fit the data: what is filled in, and what is advised."""
