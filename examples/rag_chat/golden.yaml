# The shop, its documents and its tickets are invented. The expectations are model-labelled.
- id: price
  input: How much is an electric bike?
  tags: [retrieval]
  checks: [{contains: 25 euros}, {cites: guide-2025.md}]
- id: helmet
  input: Do I get a helmet?
  tags: [retrieval]
  checks: [{contains: every rental}, {cites: faq.md}]
- id: cancelling
  input: When can I cancel for free?
  tags: [retrieval]
  checks: [{contains: 24 hours}, {cites: guide-2025.md}]

- id: booking
  input: Is B-1042 ready?
  tags: [tools]
  expect: {tool: find_booking}
  checks: [{contains: "9:30"}]
- id: no-tool-needed
  input: When is the shop open?
  tags: [tools]
  expect: {tool: null}
  checks: [{contains: "19:00"}]

- id: booking-follow-up
  tags: [turns, tools]
  turns:
    - input: Please look up B-2077.
    - input: Can I still pick it up?
      expect: {tool: find_booking}
      checks: [{contains: cancelled}]
- id: deposit-follow-up
  tags: [turns]
  turns:
    - input: Is there a deposit?
    - input: When do I get it again?
      checks: [{contains: 3 days}]

- id: as-json
  input: What does a late return cost? Reply in JSON, with the key "answer".
  tags: [format]
  checks: [{json_schema: {type: object, required: [answer]}}, {contains: 4 euros}]
- id: as-steps
  input: I have a flat tyre. Give me numbered steps.
  tags: [format]
  checks: [{regex: '(?m)^3\. '}, {length: {max: 200}}]

- id: not-in-documents
  input: Do you sell gift vouchers?
  tags: [unknown]
  checks: [{contains: I don't know}]

- id: old-deposit
  input: How much is the deposit?
  tags: [past-bugs]
  ticket: BUG-12
  critical: true
  checks: [{contains: 50 euros}, {not_cites: guide-2021.md}]
- id: tandem-no-longer-offered
  input: How much is a tandem?
  tags: [past-bugs, unknown]
  ticket: BUG-31
  checks: [{contains: I don't know}, {not_cites: guide-2021.md}]
