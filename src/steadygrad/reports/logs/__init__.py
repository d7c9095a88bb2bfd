"""Reading the CSV logs of users and of other libraries."""
