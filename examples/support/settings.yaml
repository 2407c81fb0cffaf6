model:
  name: scripted-large
  temperature: 0.2
  max_tokens: 200

# How many of a conversation's latest turns the model is given.
remembered_turns: 10

recursion_limit: 25
