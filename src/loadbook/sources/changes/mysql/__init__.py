"""The binary log of MySQL and MariaDB.

The decoder is our own because mysql-replication 1.0.17 loses what a snapshot keeps: a zero date and
an empty SET both become None, the year 0000 becomes 1900, and JSON loses the server's text."""
