"""The work behind each command, apart from parsing its flags and printing its report."""
