#pragma once

/* Non-blocking communicators, shrink, revoke and abort. */
void run_recovery_tests(const char* memory);
