"""The one road that all money takes:

    validate -> prepare -> review -> [held for a person] -> sign and record -> submit -> settle

`model` and `effects` are what is stored; `kind` is what plugins implement; `asking`,
`signing` and `following` are the stages; `commit` is the one way to write; `road` drives them.
"""
