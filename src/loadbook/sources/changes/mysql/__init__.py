"""The row binlog of MySQL and MariaDB."""
