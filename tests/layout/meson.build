test('includes', python, args: files('includes_test.py'), suite: 'short')
