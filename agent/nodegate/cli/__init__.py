"""The commands, one a file. `main` lists them.

Every command's module is loaded for `--help` and for each other command. So a command imports the rest of nodegate,
and any large library, inside the function that needs it: at the top they would add half a second to every start.
"""
