"""From the tables users have to the arrays engines need."""
