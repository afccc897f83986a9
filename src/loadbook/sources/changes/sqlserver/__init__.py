"""Change Tracking of SQL Server and Azure SQL."""
