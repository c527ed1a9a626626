#pragma D option scratchsize=1k
this char *text;
tick-1s { slot = (string *)alloca(600); *slot = "plumb"; slot[1] = *slot; trace(slot[1]); }
tick-1s { this->text = strjoin("a,", "b"); this->copy = copyin((uintptr_t)this->text, arg0); }
tick-1s { trace(stringof(this->copy)); tracemem(this->copy, 64); trace(strtok(this->text, ",")); }
tick-1s { trace(strtok(NULL, ",")); trace(stringof(alloca(0))); }
tick-1s { speculate(arg0); trace(1); }
