"""The verdict, the two reports and the audit bundle."""
