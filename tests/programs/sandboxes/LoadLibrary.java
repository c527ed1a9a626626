/** Loads the libraries that its arguments name. */
public class LoadLibrary {
	public static void main(String[] paths) {
		for (String path : paths)
			System.load(path);
	}
}
