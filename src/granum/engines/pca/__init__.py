"""Principal components: from a scatter matrix, from products with the rows, or one by one around gaps."""
